_target_: caml.models.ResNet18
name: resnet18
