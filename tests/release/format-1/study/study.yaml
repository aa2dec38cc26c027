model_auditors: true
predictions:
  P1:
    confirmed: count(induction = fail) >= 1
run:
- envs=physics
- agents=llm
- llms.base_url=http://127.0.0.1:36359/v1
- llms.model_name=pupil
- llms.max_retries=0
- judge_llms.model_name=mumbler
- second_judge_llms.model_name=strict
- envs.frameworks=chimes
