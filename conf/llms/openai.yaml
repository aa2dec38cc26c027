# Key: OPENAI_API_KEY. With base_url set, this is any OpenAI-compatible endpoint.
provider: openai
model_name: gpt-4o
base_url: ${oc.env:OPENAI_BASE_URL,null}
temperature: 0
max_tokens: 512
