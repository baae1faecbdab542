kind: lme
