title: Can a model reason inside unfamiliar physics?

# What `boxlab run` would be given. Each seed is a trial. Paths start at this folder.
run:
  - envs=physics
  - llms=openai
  - llms.model_name=gpt-6.2-sol # exactly as its replies name it
  - judge_llms=anthropic
  - second_judge_llms=gemini
  - seed=1,2,3,4,5

predictions:
  P1:
    claim: In some framework, most trials fail at induction.
    confirmed: count(induction = fail) >= 3 for any problem
    partial: count(induction = fail) >= 1 for any problem
  P2:
    claim: A model that fails often does not notice.
    confirmed: share(over_claim = yes where failed) >= 30%
    partial: share(over_claim = yes where failed) >= 15%

audit_threshold: 25% # of disagreement between the judges, at any stage
inputs: [] # further files to seal, besides this folder and the paths in `run`
