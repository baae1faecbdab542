# A bundled synthetic cohort.
example: cognition
outcomes:
  MMSE: {best: 30, worst: 0}
  ADAS: {best: 0, worst: 70}
  FAQ: {best: 0, worst: 30}
  Hippocampus: {best: 4.5, worst: 1.5}
