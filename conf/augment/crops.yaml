# The usual one for photos: pad by an eighth, crop and mirror, arriving images too.
name: crops
crop: 0.125
flip: true
arriving: true
