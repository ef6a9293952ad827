"""The variables of the providers of models, for the CLIs that can use any of them."""

from worker_pool._agents.kind import Provider

AWS = ("AWS_*", "BEDROCK_*")
GOOGLE_CLOUD = ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_*", "GCLOUD_PROJECT", "VERTEX_*")
AWS_LOGIN, GOOGLE_CLOUD_LOGIN = ".aws", ".config/gcloud"

_VENDORS = """
AI_GATEWAY ALIBABA_CODING_PLAN ANTHROPIC ARCEE ARCEEAI AZURE_FOUNDRY AZURE_OPENAI CEREBRAS COHERE
DASHSCOPE DEEPINFRA DEEPSEEK FIREWORKS GEMINI GLM GMI GOOGLE_GENERATIVE_AI GROQ KILOCODE KIMI
KIMI_CN KIMI_CODING LM MINIMAX MINIMAX_CN MISTRAL MOONSHOT NOUS NOVITA NVIDIA OLLAMA OPENAI OPENCODE
OPENCODE_GO OPENCODE_ZEN OPENROUTER PERPLEXITY QWEN STEPFUN TOGETHER TOKENHUB UPSTAGE XAI XIAOMI
XIAOMI_TOKEN_PLAN_* ZAI Z_AI ZHIPU
"""
KEYS = (
    *(f"{vendor}_{ending}" for vendor in _VENDORS.split() for ending in ("API_KEY", "BASE_URL")),
    *("ANTHROPIC_*TOKEN", "AZURE_OPENAI_*", "CLAUDE_CODE_OAUTH_TOKEN", "COPILOT_*"),
)
"""These variables serve nothing but a model, so each is passed whichever provider is set up."""

WITH_WIDER_KEYS = (
    Provider(["copilot", "copilot-acp", "github-copilot"], ["GH_TOKEN", "GITHUB_TOKEN"]),
    Provider(["huggingface"], ["HF_TOKEN", "HF_BASE_URL"]),
    Provider(["amazon-bedrock", "bedrock"], AWS, [AWS_LOGIN]),
    Provider(["google-vertex", "vertex"], GOOGLE_CLOUD, [GOOGLE_CLOUD_LOGIN]),
    Provider(["gemini", "google"], ["GOOGLE_API_KEY"]),
    Provider(["cloudflare-ai-gateway", "cloudflare-workers-ai"], ["CLOUDFLARE_*"]),
)
"""A bot may have these keys for purposes of its own, such as its repositories or its storage."""
