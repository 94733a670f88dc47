"""Tiny random Hugging Face models, one for each family that lensheads supports."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WINDOW = 24  # shorter than every test prompt, and longer than a question

COMMON = dict(vocab_size=260, bos_token_id=256, eos_token_id=257, pad_token_id=258)
LLAMA = dict(
    hidden_size=48,
    intermediate_size=64,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=1024,
)
PLAIN = {key: value for key, value in LLAMA.items() if key != "num_key_value_heads"}
GPT = dict(n_embd=48, n_layer=3, n_head=4, n_positions=1024)
MIXED = dict(
    sliding_window=WINDOW,
    layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    head_dim=16,
)

FAMILIES = {
    "llama": ("llama", LLAMA | dict(attention_bias=True)),
    "qwen2": ("qwen2", LLAMA),
    "qwen3": ("qwen3", LLAMA | dict(head_dim=16)),
    "mistral": ("mistral", LLAMA | dict(sliding_window=WINDOW)),
    "phi3": ("phi3", LLAMA),
    "gpt2": ("gpt2", GPT),
    "gpt-neox": ("gpt_neox", PLAIN | dict(hidden_size=64)),
    "opt": ("opt", PLAIN | dict(ffn_dim=64, word_embed_proj_dim=48)),
    "gpt-j": ("gptj", GPT | dict(rotary_dim=4)),
    "cohere": ("cohere", LLAMA | dict(logit_scale=0.5)),
    "gpt-oss": ("gpt_oss", LLAMA | MIXED | dict(num_local_experts=2, num_experts_per_tok=2)),
    "gemma2": (
        "gemma2",
        LLAMA
        | MIXED
        | dict(attn_logit_softcapping=2.0, final_logit_softcapping=3.0, query_pre_attn_scalar=16),
    ),
    "gemma3": ("gemma3_text", LLAMA | MIXED | dict(query_pre_attn_scalar=16)),
    "olmo2": ("olmo2", LLAMA),
    "qwen3.5": (
        "qwen3_5_text",
        LLAMA
        | dict(
            num_hidden_layers=4,
            head_dim=16,
            layer_types=["linear_attention", "full_attention"] * 2,
            linear_key_head_dim=8,
            linear_value_head_dim=8,
            linear_num_key_heads=2,
            linear_num_value_heads=2,
        ),
    ),
    "granite": (
        "granite",
        LLAMA
        | dict(
            residual_multiplier=0.4,
            embedding_multiplier=3.0,
            logits_scaling=2.0,
            attention_multiplier=0.3,
        ),
    ),
    "olmo": ("olmo", LLAMA | dict(clip_qkv=0.8)),
}


def byte_tokenizer():
    """One token for each byte, so that any text can be written."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<s>", "</s>", "<pad>"])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>"
    )


def tiny(family, **changes):
    """A seeded model. Norm gains and biases are random too: ones and zeros hide errors."""
    kind, settings = FAMILIES[family]
    config = hf.AutoConfig.for_model(kind, **(COMMON | settings | changes))
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=0.2)
            elif "A_log" not in name:
                weight.add_(0.3 * torch.randn_like(weight))
    return model.eval()
