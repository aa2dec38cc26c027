# Key: VLLM_API_KEY, if the server has one. model_name is the one given to `vllm serve`.
provider: vllm
model_name: NousResearch/Meta-Llama-3-8B-Instruct
temperature: 0
max_tokens: 2048
structured: true
