# Primary biliary cirrhosis (Murtaugh et al., Hepatology 1994), as `pbcseq` in the R package survival. Give data.path.
path: null
id_column: id
time_column: day
time_unit: days
baseline_age: age
event_time_column: futime
event_column: status
event_names: {1: transplant, 2: death}
outcomes:
  bili: {best: 0.1, worst: 50, log: true}
  albumin: {best: 5.5, worst: 1}
  protime: {best: 8, worst: 40, log: true}
  platelet: {best: 1000, worst: 30, log: true}
missing:
  albumin: [8.01, 6.82]  # two values far above the range of serum albumin
