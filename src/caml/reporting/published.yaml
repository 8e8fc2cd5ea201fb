# Published results, each with the settings that it was published for.

# Settings that the publications leave open, or that follow from the others.
ignored:
  - backend
  - fingerprint
  - learner.class
  - augment.name
  - dataset.benchmark_seed
  - meta_test.points
  - meta_test.iid
  - meta_test.validate_every
  - meta_test.tuning_tasks
  - revision

# Settings with several values that mean the same.
equivalent:
  trainer.precision: [32, "32", 32-true]
  meta_test.classes: [null, 200]

shared: &shared
  batch: 1
  dataset.split: test
  dataset.sample: false
  model.name: mlp
  model.width: 100
  model.depth: 2
  learner.gamma: 1
  learner.distil: 0
  learner.averaging: 0
  learner.masking: false
  learner.eviction: reservoir
  priority.gain: 0.05
  optimizer.name: sgd
  optimizer.momentum: 0
  optimizer.weight_decay: 0
  augment.rotation: 0
  augment.shift: 0
  augment.stretch: 0
  augment.elastic: 0
  augment.dropout: 0
  augment.crop: 0
  augment.flip: 0
  augment.colour: 0
  augment.arriving: 0

publications:
  - &javed
    <<: *shared
    source: Javed and White 2019, read from their plot
    dataset.name: omniglot
    dataset.size: 84
    dataset.symmetries: 1
    learner.steps: 40000
    learner.lr: 0.0001
    learner.schedule: constant
    learner.weight_decay: 0
    learner.head: two_layer
    learner.learn_head: true
    learner.first_order: true
    trainer.gradient_clip_val: 5
    trainer.gradient_clip_algorithm: value
    model.name: conv_paper
    model.channels: 256
    episode.ways: 5
    episode.shots: 5
    episode.queries: 5
    episode.others: 10
    episode.jitter: 0
    meta_test.head: two_layer
    meta_test.tasks: 50
    meta_test.drawings: 15
    meta_test.protocol: authors
    meta_test.optimizer: adam
    meta_test.rates: [0.01, 0.003, 0.001, 0.0003, 0.0001, 3.0e-05]
    # Only Omniglot as a stream reads these three.
    dataset.tasks: 20
    dataset.classes_per_task: 10
    dataset.drawings: 5
  - &gosakti
    <<: *shared
    source: Gosakti et al., one seed
    learner.lr: 0.1
    learner.beta: 0.03
    learner.replay_batch_size: 5
    learner.batches_per_example: 5
    dataset.name: rotated_mnist
    dataset.shift: rotation
    dataset.tasks: 20
    dataset.samples_per_task: 10
    priority.name: null
    priority.temperature: 1
  - &riemer
    <<: *shared
    source: Riemer et al. 2019, five seeds
    dataset.name: rotated_mnist
    dataset.shift: rotation
    dataset.tasks: 20
    dataset.samples_per_task: 1000

results:
  - <<: *javed
    learner.name: mrcl
    learner.inner_lr: 0.03
    learner.persistent_head: true
    episode.ways: 1
    meta_test.keep_hidden_layer: true
    metrics: {online_train: 0.89, online_test: 0.6}
  - <<: *javed
    learner.name: maml
    learner.redraw_rows: false
    episode.others: 0
    meta_test.keep_hidden_layer: true
    learner.inner_lr: 0.5
    learner.inner_steps: 5
    metrics: {online_train: 0.47, online_test: 0.36}
  - <<: *javed
    learner.name: srnn
    learner.beta: 0.1
    learner.strength: 1
    metrics: {online_train: 0.38, online_test: 0.18}
  - <<: *gosakti
    learner.name: online
    buffer: 0
    metrics: {la: 0.2529, ra: 0.1879, bti: -0.065}
  - <<: *gosakti
    learner.name: independent
    buffer: 0
    metrics: {la: 0.1016, ra: 0.1016, bti: 0.0}
  - <<: *gosakti
    learner.name: task_input
    buffer: 0
    metrics: {la: 0.1313, ra: 0.11, bti: -0.0213}
  - <<: *gosakti
    learner.name: mer
    buffer: 16
    metrics: {la: 0.3203, ra: 0.409, bti: 0.0887}
  - <<: *gosakti
    learner.name: mer
    buffer: 64
    metrics: {la: 0.3565, ra: 0.5009, bti: 0.1444}
  - <<: *gosakti
    learner.name: mer
    buffer: 128
    metrics: {la: 0.3473, ra: 0.5105, bti: 0.1632}
  - <<: *gosakti
    learner.name: mer
    buffer: 200
    metrics: {la: 0.3469, ra: 0.5157, bti: 0.1688}
  - <<: *gosakti
    learner.name: caml
    buffer: 128
    priority.name: newest
    metrics: {la: 0.3911, ra: 0.4462, bti: 0.0551}
  - <<: *gosakti
    learner.name: caml
    buffer: 128
    priority.name: oldest
    metrics: {la: 0.3482, ra: 0.5248, bti: 0.1766}
  - <<: *gosakti
    learner.name: caml
    buffer: 128
    priority.name: dynamic
    priority.temperature: 0.88
    metrics: {la: 0.3227, ra: 0.5369, bti: 0.2142}
  - <<: *gosakti
    learner.name: caml
    buffer: 16
    priority.name: loss
    metrics: {la: 0.3128, ra: 0.3788, bti: 0.066}
  - <<: *gosakti
    learner.name: caml
    buffer: 64
    priority.name: loss
    metrics: {la: 0.3536, ra: 0.4787, bti: 0.1251}
  - <<: *gosakti
    learner.name: caml
    buffer: 128
    priority.name: loss
    metrics: {la: 0.3731, ra: 0.5438, bti: 0.1707}
  - <<: *gosakti
    learner.name: caml
    buffer: 200
    priority.name: loss
    metrics: {la: 0.3756, ra: 0.5384, bti: 0.1628}
  - <<: *riemer
    learner.name: online
    buffer: 0
    learner.lr: 0.0003
    metrics: {ra: 0.5338}
  - <<: *riemer
    learner.name: independent
    buffer: 0
    learner.lr: 0.01
    metrics: {ra: 0.6074}
  - <<: *riemer
    learner.name: task_input
    buffer: 0
    learner.lr: 0.01
    metrics: {ra: 0.7998}
  - <<: *riemer
    learner.name: ewc
    buffer: 0
    learner.lr: 0.001
    learner.strength: 20
    learner.fisher_examples: 10
    metrics: {ra: 0.5796}
  - <<: *riemer
    learner.name: gem
    buffer: 200
    learner.lr: 0.01
    learner.margin: 0
    metrics: {ra: 0.6738}
  - <<: *riemer
    learner.name: gem
    buffer: 500
    learner.lr: 0.01
    learner.margin: 0
    metrics: {ra: 0.7488}
  - <<: *riemer
    learner.name: gem
    buffer: 5120
    learner.lr: 0.01
    learner.margin: 1
    metrics: {ra: 0.8758}
  - <<: *riemer
    learner.name: er
    buffer: 200
    learner.lr: 0.1
    learner.replay_batch_size: 10
    learner.batches_per_example: 1
    metrics: {ra: 0.7072}
  - <<: *riemer
    learner.name: er
    buffer: 500
    learner.lr: 0.1
    learner.replay_batch_size: 5
    learner.batches_per_example: 1
    metrics: {ra: 0.7782}
  - <<: *riemer
    learner.name: er
    buffer: 5120
    learner.lr: 0.1
    learner.replay_batch_size: 25
    learner.batches_per_example: 1
    metrics: {ra: 0.8782}
  - <<: *riemer
    learner.name: mer
    buffer: 200
    learner.lr: 0.1
    learner.beta: 0.01
    learner.replay_batch_size: 10
    learner.batches_per_example: 5
    metrics: {ra: 0.7742}
  - <<: *riemer
    learner.name: mer
    buffer: 500
    learner.lr: 0.1
    learner.beta: 0.01
    learner.replay_batch_size: 10
    learner.batches_per_example: 10
    metrics: {ra: 0.8208}
  - <<: *riemer
    learner.name: mer
    buffer: 5120
    learner.lr: 0.03
    learner.beta: 0.03
    learner.replay_batch_size: 100
    learner.batches_per_example: 10
    metrics: {ra: 0.8956}
  - <<: *riemer
    dataset.name: permuted_mnist
    dataset.shift: permutation
    learner.name: mer
    buffer: 200
    learner.lr: 0.03
    learner.beta: 0.03
    learner.replay_batch_size: 10
    learner.batches_per_example: 10
    metrics: {ra: 0.7346}
  - <<: *riemer
    dataset.name: permuted_mnist
    dataset.shift: permutation
    learner.name: mer
    buffer: 500
    learner.lr: 0.03
    learner.beta: 0.03
    learner.replay_batch_size: 25
    learner.batches_per_example: 10
    metrics: {ra: 0.775}
  - <<: *riemer
    dataset.name: permuted_mnist
    dataset.shift: permutation
    learner.name: mer
    buffer: 5120
    learner.lr: 0.03
    learner.beta: 0.03
    learner.replay_batch_size: 100
    learner.batches_per_example: 10
    metrics: {ra: 0.855}
  - <<: *riemer
    dataset.name: many_permutations
    dataset.shift: permutation
    dataset.tasks: 100
    dataset.samples_per_task: 200
    learner.name: mer
    buffer: 500
    learner.lr: 0.03
    learner.beta: 0.03
    learner.replay_batch_size: 5
    learner.batches_per_example: 10
    metrics: {ra: 0.474}
  - <<: *riemer
    dataset.name: many_permutations
    dataset.shift: permutation
    dataset.tasks: 100
    dataset.samples_per_task: 200
    learner.name: mer
    buffer: 5120
    learner.lr: 0.1
    learner.beta: 0.01
    learner.replay_batch_size: 5
    learner.batches_per_example: 10
    metrics: {ra: 0.6252}
