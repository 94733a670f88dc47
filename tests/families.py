"""Tiny random Hugging Face models, one for each family that lensheads supports.

FAMILIES differ in how they are built, and every per-family test runs on them. Each of LOOKALIKES
and MULTIMODAL is built like one of those, and gets one comparison with Hugging Face.
"""

import copy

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
EXPERTS = dict(num_experts_per_tok=2, moe_intermediate_size=16)
LATENT = (
    LLAMA
    | EXPERTS
    | dict(num_key_value_heads=4, n_routed_experts=4, n_group=1, topk_group=1)
    | dict(kv_lora_rank=10, q_lora_rank=14, qk_rope_head_dim=4, qk_nope_head_dim=6, v_head_dim=8)
)
HYBRID = LLAMA | dict(num_hidden_layers=4)  # layers 1 and 3 have attention
DELTA_NET = HYBRID | dict(
    layer_types=["linear_attention", "full_attention"] * 2,
    linear_key_head_dim=8,
    linear_value_head_dim=8,
    linear_num_key_heads=2,
    linear_num_value_heads=2,
)
# Layers 2 and 3 read the keys and values of 0 and 1. Layer 1 has wider heads and no W_V.
GEMMA4 = LLAMA | dict(
    num_hidden_layers=4,
    layer_types=["sliding_attention", "full_attention"] * 2,
    sliding_window=WINDOW,
    head_dim=8,
    global_head_dim=16,
    num_global_key_value_heads=1,
    attention_k_eq_v=True,
    num_kv_shared_layers=2,
    final_logit_softcapping=3.0,
)
PER_LAYER_INPUT = dict(vocab_size_per_layer_input=260, hidden_size_per_layer_input=8)
# Both its attention's chunks and its temperature change within a test prompt.
LLAMA4 = LLAMA | dict(
    head_dim=12,
    intermediate_size_mlp=64,
    num_local_experts=2,
    no_rope_layers=[1, 0, 1],
    attention_chunk_size=64,
    floor_scale=16,
)

FAMILIES = {
    "llama": ("llama", LLAMA | dict(attention_bias=True)),
    "qwen2": ("qwen2", LLAMA),
    "qwen3": ("qwen3", LLAMA | dict(head_dim=16)),
    "mistral": ("mistral", LLAMA | dict(sliding_window=WINDOW + 8)),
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
    "qwen3.5": ("qwen3_5_text", DELTA_NET | dict(head_dim=16)),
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
    "deepseek-v3": ("deepseek_v3", LATENT | dict(first_k_dense_replace=2)),
    "gemma4": ("gemma4_text", GEMMA4 | PER_LAYER_INPUT),
    "llama4": ("llama4_text", LLAMA4),
    "jamba": (
        "jamba",
        HYBRID | dict(attn_layer_period=2, attn_layer_offset=1, num_experts=2, mamba_d_state=4),
    ),
}

SIZED = LLAMA | dict(head_dim=12)
QWEN_EXPERTS = EXPERTS | dict(num_experts=4, shared_expert_intermediate_size=16)
MAMBA2 = dict(mamba_n_heads=4, mamba_d_head=24, mamba_d_state=4, mamba_chunk_size=16)
_LOOKALIKES = {
    "apertus": LLAMA,
    "arcee": LLAMA,
    "bamba": HYBRID | MAMBA2 | dict(attn_layer_indices=[1, 3]),
    "bloom": dict(hidden_size=48, n_layer=3, n_head=4),
    "codegen": GPT | dict(rotary_dim=4),
    "cohere2": LLAMA | MIXED | dict(head_dim=12),
    "deepseek_v2": LATENT | dict(q_lora_rank=None, first_k_dense_replace=1),
    "ernie4_5": SIZED,
    "ernie4_5_moe": LLAMA | dict(moe_num_experts=4, moe_k=2, moe_intermediate_size=16),
    "exaone4": LLAMA | MIXED,
    "falcon": PLAIN,
    "flex_olmo": LLAMA | dict(num_experts=4, num_experts_per_tok=2),
    "gemma": SIZED,
    "gemma4_unified_text": GEMMA4 | dict(num_kv_shared_layers=0),
    "glm": SIZED,
    "glm4": SIZED,
    "glm4_moe": LLAMA | EXPERTS | dict(n_routed_experts=4, head_dim=12),
    "glm4_moe_lite": LATENT,
    "gpt_bigcode": GPT,
    "gpt_neo": PLAIN
    | dict(attention_types=[[["local", "global", "local"], 1]], window_size=WINDOW),
    "granitemoe": LLAMA | dict(num_local_experts=2, residual_multiplier=0.4, logits_scaling=2.0),
    "granitemoehybrid": HYBRID
    | MAMBA2
    | dict(layer_types=["mamba", "attention"] * 2, position_embedding_type="nope")
    | dict(num_local_experts=0, shared_intermediate_size=16, residual_multiplier=0.4),
    "hunyuan_v1_dense": SIZED,
    "lfm2": HYBRID | dict(full_attn_idxs=[1, 3]),
    "minicpm3": LATENT,
    "minimax_m2": SIZED | dict(num_local_experts=4, num_experts_per_tok=2),
    "ministral3": SIZED
    | dict(
        rope_parameters=dict(
            rope_type="yarn",
            rope_theta=1e4,
            factor=64.0,
            original_max_position_embeddings=16,
            llama_4_scaling_beta=0.5,
        )
    ),
    "mixtral": LLAMA | dict(num_local_experts=4),
    "mpt": dict(d_model=48, n_layers=3, n_heads=4, max_seq_len=1024),
    "nemotron": LLAMA,
    "olmo3": LLAMA | MIXED,
    "olmo_hybrid": DELTA_NET,
    "olmoe": LLAMA | dict(num_experts=4, num_experts_per_tok=2),
    "phi": LLAMA,
    "phimoe": LLAMA | dict(num_local_experts=4),
    "qwen2_moe": LLAMA | QWEN_EXPERTS,
    "qwen3_5_moe_text": DELTA_NET | QWEN_EXPERTS | dict(head_dim=16),
    "qwen3_moe": LLAMA | QWEN_EXPERTS,
    "qwen3_next": DELTA_NET | QWEN_EXPERTS | dict(head_dim=16),
    "seed_oss": SIZED,
    "smollm3": LLAMA | dict(no_rope_layers=[1, 0, 1]),
    "stablelm": LLAMA | dict(hidden_size=64),
    "starcoder2": LLAMA,
    "youtu": LATENT,
    "xglm": PLAIN | dict(ffn_dim=64),
}
LOOKALIKES = {kind: (kind, settings) for kind, settings in _LOOKALIKES.items()}

VISION = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
QWEN_VISION = dict(hidden_size=16, intermediate_size=16, depth=1, num_heads=2, out_hidden_size=48)
MROPE = dict(
    head_dim=12, rope_parameters=dict(rope_type="default", rope_theta=1e4, mrope_section=[2, 2, 2])
)
# The settings of the text side, and of the vision tower.
MULTIMODAL = {
    "gemma3": (FAMILIES["gemma3"][1], VISION | dict(image_size=32)),
    "gemma4": (
        GEMMA4
        | PER_LAYER_INPUT
        | EXPERTS
        | dict(enable_moe_block=True, num_experts=2, top_k_experts=2),
        VISION | dict(num_key_value_heads=2, head_dim=8, position_embedding_size=16),
    ),
    "llama4": (
        LLAMA4,
        VISION | dict(vision_output_dim=16, projector_input_dim=16, projector_output_dim=16),
    ),
    "llava": (LLAMA, VISION | dict(image_size=32)),
    "mistral3": (SIZED, VISION | dict(head_dim=8)),
    "qwen2_vl": (LLAMA | MROPE, dict(embed_dim=16, hidden_size=48, depth=1, num_heads=2)),
    "qwen2_5_vl": (LLAMA | MROPE, QWEN_VISION),
    "qwen3_5": (FAMILIES["qwen3.5"][1], QWEN_VISION),
    "qwen3_vl": (LLAMA | MROPE, QWEN_VISION | dict(deepstack_visual_indexes=[0])),
    "qwen3_vl_moe": (
        LLAMA | MROPE | QWEN_EXPERTS,
        QWEN_VISION | dict(deepstack_visual_indexes=[0]),
    ),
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
    kind, settings = (LOOKALIKES | FAMILIES)[family]
    config = hf.AutoConfig.for_model(kind, **(COMMON | settings | changes))
    return _random(hf.AutoModelForCausalLM, config)


def tiny_multimodal(kind):
    text, vision = copy.deepcopy(MULTIMODAL[kind])  # a config writes into the dicts that it gets
    config = hf.AutoConfig.for_model(kind, text_config=COMMON | text, vision_config=vision)
    return _random(hf.AutoModelForImageTextToText, config)


def _random(builder, config):
    torch.manual_seed(0)
    model = builder.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=0.2)
            elif "A_log" not in name:
                weight.add_(0.3 * torch.randn_like(weight))
        for name, buffer in model.named_buffers():
            if name.endswith("layer_scalar"):
                buffer.uniform_(0.4, 0.9)
    return model.eval()
