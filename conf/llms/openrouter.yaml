# Key: OPENROUTER_API_KEY.
provider: openrouter
model_name: openai/gpt-4o
temperature: 0
max_tokens: 4096
extra_body:
  # An overflow should be an error, not a prompt with its middle dropped.
  plugins: [{ id: context-compression, enabled: false }]
