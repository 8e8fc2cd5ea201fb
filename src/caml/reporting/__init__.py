"""Tables, figures and the HTML report. A report does not import torch, so it starts quickly."""
