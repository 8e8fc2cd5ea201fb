_target_: caml.data.ImageFolder
name: image_folder
