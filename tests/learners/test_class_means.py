from caml import learners


def test_class_means_picks_the_nearest_mean_among_the_classes_seen():
    learner = learners.ClassMeans((2,), 3)
    learner.observe([[4, 0], [6, 0], [0, 5]], [0, 0, 2])
    assert learner.model.means.tolist() == [[5, 0], [0, 0], [0, 5]]
    assert learner.predict([[0.2, 0], [0, 0.2]]).tolist() == [0, 2]
