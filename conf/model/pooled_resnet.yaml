_target_: caml.models.PooledResNet
name: pooled_resnet
