"""Pose a task, score an answer, or run the peers. Figures are printed as lines of JSON."""

import argparse
import json
from pathlib import Path

import pandas as pd

from . import peers, tasks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.yardstick", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    pose = verbs.add_parser("pose", help="write a question, in which hidden values are empty")
    score = verbs.add_parser("score", help="score an answer")
    accuracy = verbs.add_parser("peers", help="the peers' errors")
    rates = verbs.add_parser("rates", help="a map matcher's speed")
    for verb in (pose, score, accuracy, rates):
        verb.add_argument("city", type=Path)
        verb.add_argument("task", choices=tasks.TASKS, nargs=None if verb in (pose, score) else "+")
    for verb in (pose, score):
        verb.add_argument("csv", type=Path)
    accuracy.add_argument("--only", nargs="+", choices=[*peers.MOTION, *peers.MATCHERS])
    rates.add_argument("--peer", choices=peers.MATCHERS, required=True)
    rates.add_argument("--sigma-m", type=float, nargs="+", default=peers.SIGMAS_M)
    args = parser.parse_args()

    if args.verb == "pose":
        tasks.pose(args.city, args.task)[0].drop(columns="trip_id").to_csv(args.csv, index=False)
        return
    if args.verb == "score":
        lines = [tasks.score(args.city, args.task, pd.read_csv(args.csv))]
    elif args.verb == "peers":
        lines = peers.accuracy(args.city, args.task, args.only)
    else:
        lines = peers.rates(args.city, args.task, args.peer, args.sigma_m)
    for line in lines:
        print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
