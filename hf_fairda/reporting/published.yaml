# Published figures, in percent: Tables 1-2 of the VILL paper, Tables 1-4 of the centroIDA paper, and TLlib's.
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_5
  backbone: ResNet-50, fine-tuned
  tasks: [Ar→Cl, Ar→Pr, Ar→Rw, Cl→Ar, Cl→Pr, Cl→Rw, Pr→Ar, Pr→Cl, Pr→Rw, Rw→Ar, Rw→Cl, Rw→Pr, mean of 12]
  rows:
    cdan: [9.0, 15.0, 34.6, 13.0, 10.8, 16.1, 11.5, 3.5, 39.0, 28.4, 21.8, 41.3, 20.3]
    cdan+vill: [12.0, 28.7, 44.7, 15.6, 23.0, 27.1, 17.5, 6.5, 40.3, 38.7, 24.6, 43.1, 26.8]
    mdd: [7.5, 16.3, 35.2, 10.0, 4.9, 19.7, 15.7, 5.0, 37.0, 30.9, 23.4, 40.9, 20.5]
    mdd+vill: [10.5, 20.9, 43.8, 10.2, 23.7, 24.0, 18.1, 10.0, 37.2, 33.4, 24.2, 44.1, 25.0]
    atdoc: [14.3, 17.9, 39.1, 4.1, 15.3, 28.0, 2.4, 11.2, 39.3, 17.4, 13.6, 41.1, 20.3]
    atdoc+vill: [12.9, 22.4, 41.2, 9.1, 33.4, 33.0, 3.9, 11.5, 41.1, 18.4, 16.9, 43.2, 23.9]
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_5
  backbone: CLIP ResNet-50
  tasks: [Ar→Cl, Ar→Pr, Ar→Rw, Cl→Ar, Cl→Pr, Cl→Rw, Pr→Ar, Pr→Cl, Pr→Rw, Rw→Ar, Rw→Cl, Rw→Pr, mean of 12]
  rows:
    pda: [9.9, 36.6, 48.9, 24.3, 40.0, 45.3, 26.0, 12.2, 55.0, 34.7, 14.3, 46.9, 32.8]
    pda+vill: [17.1, 38.8, 45.4, 26.7, 33.5, 50.4, 28.8, 20.8, 56.1, 35.9, 17.5, 50.5, 35.1]
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_10
  backbone: ResNet-50, fine-tuned
  tasks: [Ar→Cl, Ar→Pr, Ar→Rw, Cl→Ar, Cl→Pr, Cl→Rw, Pr→Ar, Pr→Cl, Pr→Rw, Rw→Ar, Rw→Cl, Rw→Pr, mean of 12]
  rows:
    cdan: [15.9, 25.2, 42.2, 21.6, 20.9, 29.8, 18.7, 9.7, 48.2, 35.7, 27.5, 48.9, 28.7]
    cdan+vill: [19.9, 36.8, 49.2, 25.9, 34.1, 36.4, 25.7, 13.8, 49.8, 44.1, 29.8, 49.0, 34.5]
    mdd: [17.4, 30.7, 45.6, 16.0, 20.6, 31.1, 23.8, 12.0, 46.1, 37.1, 28.6, 48.4, 29.8]
    mdd+vill: [18.3, 33.7, 51.3, 15.9, 31.1, 35.6, 26.2, 14.3, 46.3, 40.0, 29.6, 50.3, 32.7]
    atdoc: [23.6, 29.6, 49.7, 14.4, 29.6, 40.9, 11.1, 17.0, 50.2, 25.3, 22.2, 51.9, 30.5]
    atdoc+vill: [22.4, 33.3, 50.8, 17.9, 38.5, 44.2, 13.7, 17.1, 51.0, 26.7, 23.3, 53.2, 32.7]
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_10
  backbone: CLIP ResNet-50
  tasks: [Ar→Cl, Ar→Pr, Ar→Rw, Cl→Ar, Cl→Pr, Cl→Rw, Pr→Ar, Pr→Cl, Pr→Rw, Rw→Ar, Rw→Cl, Rw→Pr, mean of 12]
  rows:
    pda: [15.7, 44.8, 57.0, 33.4, 49.9, 53.3, 34.0, 17.9, 59.3, 38.6, 18.7, 54.7, 39.8]
    pda+vill: [22.9, 46.4, 54.9, 34.3, 44.6, 55.7, 35.6, 24.0, 59.8, 39.8, 22.4, 57.4, 41.5]
- source: VILL
  data: office-home
  ratio: 1
  metric: accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [mean of 12]
  rows:
    cdan: [68.0]
    cdan+vill: [67.9]
    mdd: [68.9]
    mdd+vill: [67.8]
    atdoc: [72.2]
    atdoc+vill: [72.2]
- source: VILL
  data: office-home
  ratio: 1
  metric: accuracy
  backbone: CLIP ResNet-50
  tasks: [mean of 12]
  rows:
    pda: [74.5]
    pda+vill: [75.0]
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_5
  backbone: ResNet-50, fine-tuned
  tasks: [mean of 12]
  rows:
    cdan+vill:rebalance=false: [22.4]
    cdan+vill:reweight=false: [26.0]
- source: VILL
  data: office-home
  ratio: 1
  metric: worst_10
  backbone: ResNet-50, fine-tuned
  tasks: [mean of 12]
  rows:
    cdan+vill:rebalance=false: [31.2]
    cdan+vill:reweight=false: [33.7]
- source: VILL
  data: office-home
  ratio: 1
  metric: accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [mean of 12]
  rows:
    cdan+vill:rebalance=false: [68.7]
    cdan+vill:reweight=false: [68.0]
- source: centroIDA
  data: office-home
  ratio: 0.05
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr, Pr→Cl, Ar→Rw, Rw→Ar, Rw→Pr, Pr→Rw, Ar→Cl, Cl→Ar, Ar→Pr, Pr→Ar, Cl→Rw, Rw→Cl, mean of 12]
  rows:
    source_only: [43.0, 31.5, 66.5, 52.9, 63.1, 62.6, 36.8, 35.4, 53.1, 42.5, 49.2, 35.0, 47.6]
    dan: [53.5, 35.1, 67.4, 55.1, 69.9, 65.1, 42.4, 42.1, 60.5, 43.5, 56.8, 42.3, 52.8]
    dann: [45.1, 37.1, 64.4, 53.7, 63.0, 62.0, 42.0, 38.0, 53.7, 42.3, 48.9, 42.4, 49.4]
    bsp: [49.2, 39.7, 65.2, 54.6, 65.6, 62.1, 45.0, 40.5, 54.7, 44.1, 51.5, 44.2, 51.4]
    cdan: [48.5, 37.8, 64.7, 53.1, 67.8, 63.1, 41.2, 36.6, 57.1, 41.4, 49.6, 43.3, 50.4]
    mdd: [55.0, 42.4, 69.0, 56.1, 70.9, 65.4, 47.6, 43.7, 60.6, 45.3, 56.4, 46.4, 54.9]
    titok: [56.5, 40.5, 70.0, 60.0, 70.5, 67.9, 43.7, 39.6, 61.7, 49.8, 56.6, 44.9, 55.1]
    centroida: [62.9, 46.2, 70.3, 62.0, 74.9, 72.2, 49.8, 51.8, 67.4, 57.3, 63.1, 50.9, 60.7]
- source: centroIDA
  data: domainnet40
  ratio: 1
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [R→C, R→P, C→R, C→P, P→R, P→C, R→S, S→R, C→S, S→C, P→S, S→P, mean of 12]
  rows:
    source_only: [60.2, 65.1, 72.0, 51.8, 81.5, 55.9, 46.6, 73.9, 49.6, 60.3, 51.6, 53.5, 60.2]
    dan: [69.1, 71.8, 80.5, 61.3, 84.7, 64.9, 62.8, 80.8, 59.5, 71.1, 65.2, 67.4, 70.0]
    dann: [58.6, 61.7, 71.1, 55.2, 79.3, 59.7, 70.7, 80.4, 65.2, 72.5, 62.4, 65.5, 66.9]
    bsp: [74.8, 73.5, 79.8, 63.7, 79.5, 62.4, 72.5, 81.6, 67.8, 74.1, 61.5, 67.4, 71.6]
    cdan: [76.9, 74.9, 87.1, 67.3, 82.5, 63.9, 69.7, 83.1, 67.8, 76.0, 66.8, 68.9, 73.7]
    mdd: [77.1, 74.1, 87.0, 70.1, 85.7, 68.9, 75.6, 85.7, 71.0, 79.2, 69.7, 70.8, 76.2]
    titok: [78.3, 76.2, 86.9, 69.3, 87.6, 74.8, 73.7, 85.8, 71.1, 79.1, 70.2, 71.8, 77.1]
    centroida: [82.2, 77.2, 88.6, 73.6, 87.4, 78.3, 79.5, 86.9, 75.4, 78.6, 76.1, 72.2, 79.7]
- source: centroIDA
  data: office-home
  ratio: 1
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr]
  rows:
    dan: [61.7]
    dann: [65.4]
    bsp: [68.2]
    cdan: [70.0]
    mdd: [69.6]
    titok: [69.1]
    centroida: [70.5]
- source: centroIDA
  data: office-home
  ratio: 0.2
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr]
  rows:
    dan: [60.7]
    dann: [60.3]
    bsp: [63.0]
    cdan: [64.6]
    mdd: [65.6]
    titok: [66.1]
    centroida: [67.8]
- source: centroIDA
  data: office-home
  ratio: 0.1
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr]
  rows:
    dan: [57.2]
    dann: [52.2]
    bsp: [55.5]
    cdan: [57.8]
    mdd: [60.1]
    titok: [61.5]
    centroida: [66.3]
- source: centroIDA
  data: office-home
  ratio: 0.02
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr]
  rows:
    dan: [47.0]
    dann: [38.2]
    bsp: [41.4]
    cdan: [38.9]
    mdd: [45.6]
    titok: [48.0]
    centroida: [55.7]
- source: centroIDA
  data: office-home
  ratio: 0.05
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [Cl→Pr, Pr→Ar]
  rows:
    centroida:balanced_source=false: [48.1, 42.7]
    centroida:centroid_weight=0: [56.3, 50.5]
    centroida:pair_weight=0: [60.5, 56.1]
- source: centroIDA
  data: domainnet40
  ratio: 1
  metric: mean_class_accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [R→C, R→P, P→C]
  rows:
    centroida:balanced_source=false: [77.3, 73.7, 66.3]
    centroida:centroid_weight=0: [76.6, 74.4, 73.7]
    centroida:pair_weight=0: [77.3, 73.4, 75.9]
- source: TLlib
  data: office31
  ratio: 1
  metric: accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [A→W, W→A]
  rows:
    cdan: [93.8, 70.4]
- source: TLlib
  data: office31
  ratio: 1
  metric: accuracy
  backbone: ResNet-50, fine-tuned
  tasks: [W→A]
  rows:
    mdd: [72.2]
