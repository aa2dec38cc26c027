# Key: ANTHROPIC_API_KEY. This endpoint ignores JSON schemas, so leave `structured` off.
provider: anthropic
model_name: claude-opus-5-5
temperature: null # recent models refuse any but their own
max_tokens: 8192 # reasoning counts towards it
