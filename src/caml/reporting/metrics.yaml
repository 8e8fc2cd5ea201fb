# The built-in metrics. A run's own `metric_titles` and `metric_definitions` take precedence.

# Tables show these metrics first, in this order.
titles:
  mae: MAE
  final_accuracy: final
  la: LA
  ra: RA
  bti: BTI
  online_train: online, training
  online_test: online, held out
  iid_train: IID, training
  iid_test: IID, held out

definitions:
  final_accuracy: The accuracy at the end of the stream, on the test examples of all tasks.
  la: "Learned accuracy: on each task just after learning it, as the mean over the tasks."
  ra: "Retained accuracy: on each task at the end of the stream, as the mean over the tasks."
  bti: "Backward transfer and interference: RA minus LA. Below zero, the learner forgot."
  anytime: The accuracy on the tasks so far, as the mean over the evaluation points.
  forgetting: A task's best earlier accuracy minus its final one, as the mean over the tasks.
  average_incremental_accuracy: The accuracy on all test examples of the classes so far, as the mean over the tasks' ends.
  task_accuracy: RA, with the logits restricted to the classes of each test example's task.
  forward_transfer: "Forward transfer: the accuracy on a task just before learning it, minus that before any training, as the mean over the tasks but the first."
  no_task_accuracy: The final accuracy on the test examples that belong to no training task.
  prequential: The fraction of examples that were predicted correctly before they were learned.
  balanced_prequential: Prequential accuracy in which every class has the same weight.
  repeat_last: The prequential accuracy of repeating the latest known label.
  majority: The prequential accuracy of predicting the most common label so far.
  roc_auc: The area under the ROC curve of the prequential probabilities; for over two classes, the mean over them.
  average_precision: The average precision of the prequential probabilities, for the rarer of two classes, or as the mean over more.
  log_loss: The mean negative logarithm of the probability that each example's label had before it was learned.
  mean_probability: The mean prequential probability of the rarer of two classes.
  positive_rate: The fraction of the examples that have the rarer of two classes.
  old_accuracy: The final accuracy on the examples that the earlier runs held out.
  new_accuracy: The final accuracy on the examples that this run held out.
  all_accuracy: The final accuracy on the held-out examples of this run and the earlier ones.
  online_train: "A new head learns unseen classes, one class after another: its training accuracy."
  online_test: "A new head learns unseen classes, one class after another: its held-out accuracy."
  iid_train: "A new head learns unseen classes in three shuffled epochs: its training accuracy."
  iid_test: "A new head learns unseen classes in three shuffled epochs: its held-out accuracy."
