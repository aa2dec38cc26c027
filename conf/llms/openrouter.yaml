# Key: OPENROUTER_API_KEY.
provider: openrouter
model_name: openai/gpt-6.1-sol
max_tokens: 16384 # reasoning counts towards it
extra_body:
  # An overflow should be an error, not a prompt with its middle dropped.
  plugins: [{ id: context-compression, enabled: false }]
