data: {}
