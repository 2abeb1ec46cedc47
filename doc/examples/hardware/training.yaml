name: training
groups:
  worker: {count: 7, flavor: gpu, image: image-a}
