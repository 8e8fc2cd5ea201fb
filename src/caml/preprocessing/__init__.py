"""From raw images, features, table rows and labels to what a learner takes."""
