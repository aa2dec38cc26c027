# Key: GEMINI_API_KEY, or else GOOGLE_API_KEY.
provider: gemini
model_name: gemini-3.8-flash
temperature: null # Gemini 3 may loop below its default
max_tokens: 8192 # reasoning counts towards it
