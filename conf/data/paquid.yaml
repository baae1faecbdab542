# PAQUID (Letenneur et al., Int J Epidemiol 1994), as `paquid` in the R package lcmm. Give data.path.
path: null
time_column: age
event_time_column: agedem
event_column: dem
event_names: {1: dementia}
outcomes:
  MMSE: {best: 30, worst: 0}
  IST: {best: 40, worst: 0}
  BVRT: {best: 15, worst: 0}
covariates: [CEP, male]
