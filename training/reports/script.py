"""A run as a short script on stock TRL, which users may change as they like."""

import pprint
import textwrap

from envs.core.errors import EnvlabError
from envs.schema.budgets import MIN_TURN_TOKENS
from envs.schema.normalise import Schema
from envs.schema.space import ActionSpace
from training.prompts.tools import Toolbox
from training.spec.run_spec import RunSpec
from training.spec.settings import overrides

SCRIPT = '''\
"""Trains on an OpenEnv environment with stock TRL. envlab only turns the environment into tools.

The model calls tools freely here. There is no grammar and no shared prefix, and whole episodes are compared,
so expect slower steps than in the run that this was exported from.{warning}
"""

import torch
from datasets import Dataset
from peft import LoraConfig
from trl import GRPOConfig, GRPOTrainer

from training import environment_factory

MODEL = {model!r}
STEPS, TASKS_PER_STEP, GROUP_SIZE = {steps}, {tasks}, {group}

Environment = environment_factory({source!r}, {settings})
prompt = [{{"role": "system", "content": Environment.goal}}, {{"role": "user", "content": ""}}]
trainer = GRPOTrainer(
    model=MODEL,
    train_dataset=Dataset.from_list([{{"prompt": prompt, "task": n}} for n in range(STEPS * TASKS_PER_STEP)]),
    environment_factory=Environment,
    peft_config=LoraConfig(r={rank}, lora_alpha={alpha}, target_modules={targets!r}, task_type="CAUSAL_LM"),
    args=GRPOConfig(
        output_dir="adapter",
        seed={seed},
        max_steps=STEPS,
        num_generations=GROUP_SIZE,
        per_device_train_batch_size=GROUP_SIZE,
        gradient_accumulation_steps=TASKS_PER_STEP,
        learning_rate={rate!r},
        temperature={temperature!r},
        max_completion_length={length},
        max_tool_calling_iterations={turns},
        chat_template_kwargs={template_options!r},
        use_cpu=not torch.cuda.is_available(),
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        report_to=[],
    ),
)
trainer.train()
trainer.save_model()
Environment.environment.close()
'''
NO_TOOL_CALLS = "The chat template of {model} has no tool calling, which stock TRL needs. Set MODEL to one that has."
KEPT = (
    "env.",
    "actions.drop",
    "actions.fix",
    "actions.choices",
    "actions.tools",
    "reward.",
    "prompt.goal",
    "prompt.fields",
    "prompt.template",
    "prompt.system",
    "seed",
)


def tool_calling_warning(spec: RunSpec) -> str | None:
    from training.models.loading import load_tokenizer
    from training.prompts.template import ChatTemplate

    try:
        ChatTemplate(
            load_tokenizer(spec.model), toolbox=Toolbox({"type": "object", "properties": {}, "required": []}, one=True)
        )
    except EnvlabError as error:
        return NO_TOOL_CALLS.format(model=spec.model.name) if "no tool calling" in str(error) else None
    return None


def script(spec: RunSpec, action_schema: Schema | None = None) -> str:
    fitted = ActionSpace(action_schema, spec.actions).budgets.turn if action_schema else MIN_TURN_TOKENS
    model, train, warning = spec.model, spec.train, tool_calling_warning(spec)
    settings = {key: value for key, value in overrides(spec).items() if key.startswith(KEPT)}
    in_docstring = (warning or "").replace("\\", "/").replace('"', "")
    return SCRIPT.format(
        warning=in_docstring and f"\n\n{textwrap.fill(in_docstring, 110)}",
        model=model.name,
        steps=train.steps,
        tasks=train.tasks_per_step,
        group=train.group_size,
        source=spec.env.source,
        settings=pprint.pformat(settings, width=100),
        rank=model.lora_rank,
        alpha=model.lora_alpha or 2 * model.lora_rank,
        targets=model.lora_targets or "all-linear",
        seed=spec.seed,
        rate=train.learning_rate,
        temperature=train.temperature,
        length=min(spec.prompt.max_tokens, 2 * (spec.actions.max_tokens or fitted) * min(spec.env.max_turns, 8)),
        turns=spec.env.max_turns,
        template_options=spec.prompt.template_options,
    )
