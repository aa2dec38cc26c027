# Key: OPENAI_API_KEY. With base_url set, this is any OpenAI-compatible endpoint, and gets only
# a key that is paired with it. temperature and max_tokens have defaults that suit the model.
provider: openai
model_name: gpt-6.2-sol
base_url: ${oc.env:OPENAI_BASE_URL,null}
