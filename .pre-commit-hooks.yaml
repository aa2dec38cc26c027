- id: boxlab-study-verify
  name: boxlab study verify
  description: Fails when a sealed study was changed or added to, or a study is not sealed.
  entry: boxlab study verify
  args: [.]
  language: python
  pass_filenames: false
  always_run: true
