# Key: DEEPSEEK_API_KEY. To turn reasoning off: llms.extra_body.thinking.type=disabled
provider: deepseek
model_name: deepseek-flash
temperature: null # it has no effect while the model reasons
max_tokens: 16384 # reasoning counts towards it
