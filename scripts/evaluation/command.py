"""The command line: states the expected cost, asks for consent, runs the trials and prints the results.

Only the results go to standard output, so that it can be saved while the question and the progress stay visible.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version

from evaluation.arms import ArmName, Experiment
from evaluation.bill import format_dollars
from evaluation.client import KEY_VARIABLE, ChatClient, Model, Refusal, RunError
from evaluation.conversations import Conversation, ConversationKind, generate_conversation
from evaluation.estimate import estimate_cost
from evaluation.report import describe_trial, echo_results, group_by_arm, results_to_json
from evaluation.trial import Trial
from onward.cli.output import CommandError, ExitCode, echo, echo_json, escape_control_characters, pluralise
from onward.core.budget import REPLY_DIVISOR
from onward.costs.prices import PriceList, PriceSource
from onward.errors import InputError
from onward.library.options import parse_keyword_settings
from onward.upstream.address import Address

DEFAULT_WINDOW_TOKENS = 20_000  # The default length of four windows then fits a model with a window of 128,000.
MIN_WINDOW_TOKENS = 1024  # A smaller window leaves a step no space for anything but what is planted.
DEFAULT_OUTPUT_TOKENS = 2048  # This leaves space for a model's reasoning.
DEFAULT_OUTPUT_DIVISOR = 8  # In a small window, the default cap is one part in this many.
NEWER_OUTPUT_CAP_FIELD = "max_completion_tokens"

# The flags that decide the results. The JSON repeats them, so that a run can be repeated.
_RECORDED_FLAGS = ("model", "window", "length", "conversations", "seed", "policy", "summary_wait", "price")


def main(arguments: Sequence[str]) -> int:
    """Run the command, and return its exit code."""
    flags = _build_parser().parse_args(arguments)
    try:
        return _evaluate(flags)
    except (InputError, RunError, CommandError) as error:
        _tell(f"evaluate: {error}")
        return ExitCode.BAD_INPUT if isinstance(error, InputError) else ExitCode.FAILURE
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="scripts/evaluate",
        description="Measure what a model remembers of long conversations, and what that costs, with the full history, "
        "with truncation to the context window, and with Onward.",
        epilog=f"The API key is read from {KEY_VARIABLE}. See docs/evaluation.md.",
    )
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="the provider's base URL, or a short name such as openai")
    add("--model", required=True, metavar="NAME", help="the model to evaluate")
    add(
        "--window",
        type=_integer_from(MIN_WINDOW_TOKENS),
        default=DEFAULT_WINDOW_TOKENS,
        metavar="TOKENS",
        help="the context window to which truncation and Onward are held (default: %(default)s)",
    )
    add("--length", type=_integer_from(2), default=4, metavar="N", help="windows in a conversation (default: 4)")
    add("--conversations", type=_integer_from(1), default=4, metavar="N", help="tool loops and chats (default: 4)")
    add("--seed", type=int, default=1, metavar="N", help="chooses the conversations (default: 1)")
    add("--arms", nargs="+", choices=list(map(str, ArmName)), default=list(ArmName), help="the arms (default: all)")
    add(
        "--max-output-tokens",
        type=_integer_from(1),
        metavar="TOKENS",
        help=f"the cap on each reply (default: {DEFAULT_OUTPUT_TOKENS}, or an eighth of the window if that is less)",
    )
    add("--policy", choices=("fit", "save"), default="fit", help="Onward's policy (default: fit)")
    add("--summary-wait", type=_parse_amount, metavar="SECONDS", help="how long Onward may wait for a summary")
    add(
        "--price",
        nargs=3,
        type=_parse_amount,
        metavar=("INPUT", "CACHED", "OUTPUT"),
        help="dollars for a million tokens (default: from Onward's price table)",
    )
    add("--yes", action="store_true", help="accept the expected cost without being asked")
    add("--json", action="store_true", help="print the results as JSON, with every answer")
    return parser


def _integer_from(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {minimum}")
        return int(text)

    return parse


def _parse_amount(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise argparse.ArgumentTypeError("must be a number of at least 0")
    return amount


def _evaluate(flags: argparse.Namespace) -> ExitCode:
    experiment = _build_experiment(flags)
    arms = [arm for arm in ArmName if arm in flags.arms]
    conversations = _generate_conversations(flags)
    _state_cost(experiment, conversations, arms)
    if not flags.yes:
        _ask_for_consent()
    experiment = _check_upstream(experiment)

    # Each conversation runs in every arm before the next begins, so a run that ends early still compares the arms.
    trials = [Trial(arm, conversation) for conversation in conversations for arm in arms]
    stop_reason: str | None = "An unexpected error ended the run."
    try:
        for number, trial in enumerate(trials, start=1):
            trial.run(experiment)
            _tell(f"[{number}/{len(trials)}] {describe_trial(trial)}")
        stop_reason = None
    except RunError as error:
        stop_reason = str(error)
        raise
    except KeyboardInterrupt:
        stop_reason = "The run was interrupted."
        raise
    finally:
        _print_results(flags, experiment, trials, stop_reason)
    if not any(trial.answers for trial in trials):
        raise CommandError("The upstream refused every conversation.")
    return ExitCode.OK


def _build_experiment(flags: argparse.Namespace) -> Experiment:
    """Check the flags and the key, and find the model's prices. Raises `InputError`."""
    try:
        upstream = Address.parse(flags.upstream)
    except ValueError as error:
        raise InputError(f"--upstream {error}.".replace("`api_key`", KEY_VARIABLE)) from None
    api_key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} must be one line of ASCII text.")
    if upstream.is_hosted and not api_key:
        raise InputError(f"Set {KEY_VARIABLE} to your API key for {upstream}.")
    output_cap = flags.max_output_tokens or min(DEFAULT_OUTPUT_TOKENS, flags.window // DEFAULT_OUTPUT_DIVISOR)
    if output_cap > flags.window // REPLY_DIVISOR:  # Onward would lower the cap, and the arms would then differ.
        raise InputError(f"--max-output-tokens may be at most a quarter of --window: {flags.window // REPLY_DIVISOR}.")

    onward_settings = {
        "policy": flags.policy,
        "summary_wait": flags.summary_wait,
        "tokenizer": os.environ.get("ONWARD_TOKENIZER") or None,
    }
    if flags.price:
        onward_settings["prices"] = {"*": dict(zip(("input", "cache_read", "output"), flags.price, strict=True))}
    price_list = PriceList(parse_keyword_settings(onward_settings).prices_for)
    prices = price_list.lookup(flags.model, str(upstream), "chat")
    return Experiment(Model(upstream, flags.model, output_cap), flags.window, prices, onward_settings, api_key)


def _generate_conversations(flags: argparse.Namespace) -> list[Conversation]:
    """Return tool loops and chats in turn. A tool loop comes first, since it has every kind of question."""
    kinds = (ConversationKind.TOOL_LOOP, ConversationKind.CHAT)
    conversations = []
    for index in range(flags.conversations):
        earlier_rounds, position = divmod(index, len(kinds))
        conversation = generate_conversation(
            kinds[position], earlier_rounds + 1, flags.seed, flags.window, flags.length
        )
        conversations.append(conversation)
    return conversations


def _state_cost(experiment: Experiment, conversations: Sequence[Conversation], arms: Sequence[ArmName]) -> None:
    model = experiment.model
    estimate = estimate_cost(experiment, conversations, arms)
    questions = sum(len(conversation.questions) for conversation in conversations)
    _tell(
        f"{model.name} at {model.upstream}: {pluralise(len(conversations), 'conversation')} with {questions} "
        f"questions, in {pluralise(len(arms), 'arm')}."
    )
    _tell(
        f"Expect about {estimate.high.calls:,} calls, {estimate.high.input_tokens:,} input tokens "
        f"and up to {estimate.high.output_tokens:,} output tokens."
    )
    if experiment.prices.dollars is None:
        _tell("Expected cost: unknown, because the price table lacks this model. --price gives its prices.")
        return
    _tell(
        f"Expected cost: from {format_dollars(estimate.low.dollars)} (prompt cache, short replies) "
        f"to {format_dollars(estimate.high.dollars)} (no cache, longest replies)."
    )
    if experiment.prices.source is PriceSource.FAMILY:
        _tell("The price table lacks this model, so these are its previous version's prices. --price gives others.")


def _ask_for_consent() -> None:
    if not sys.stdin.isatty():
        raise InputError("No call was made. There is no terminal to ask on, so give --yes to accept the cost.")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("No call was made.")


def _check_upstream(experiment: Experiment) -> Experiment:
    """Make one small call to check the URL, the key and the model, and to find the name of the output cap."""
    model = experiment.model
    try:
        with ChatClient(model, experiment.api_key) as client:
            client.complete([{"role": "user", "content": "Reply with OK."}], tools=[], retries=False)
    except Refusal as refusal:
        # OpenAI's reasoning models accept only the newer name, which some other servers ignore or refuse.
        if NEWER_OUTPUT_CAP_FIELD in str(refusal) and model.output_cap_field != NEWER_OUTPUT_CAP_FIELD:
            return _check_upstream(replace(experiment, model=replace(model, output_cap_field=NEWER_OUTPUT_CAP_FIELD)))
        raise RunError(f"{refusal} Check --model and --upstream.") from None
    return experiment


def _print_results(
    flags: argparse.Namespace, experiment: Experiment, trials: Sequence[Trial], stop_reason: str | None
) -> None:
    results = group_by_arm(trials)
    model = experiment.model
    if flags.json:
        settings = {name: getattr(flags, name) for name in _RECORDED_FLAGS}
        settings |= {"upstream": str(model.upstream), "max_output_tokens": model.max_output_tokens}
        run = {"version": version("onward"), "settings": settings, "price_source": experiment.prices.source}
        echo_json(run | {"stopped": stop_reason, "arms": results_to_json(results)})
        return
    _tell("")
    echo(f"{model.name}, {flags.length} windows of {flags.window:,} tokens, seed {flags.seed}, policy {flags.policy}\n")
    echo_results(results)
    if stop_reason:
        echo(f"These results are incomplete. {stop_reason}")


def _tell(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)
