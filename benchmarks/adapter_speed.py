"""What a Gymnasium step costs, beside the same work done by the engine alone.

Usage: python benchmarks/adapter_speed.py
"""

import time

import gymnasium
import numpy as np

import boxlab

WORLD = "dugongs"
SEEDS, STEPS = range(1, 4), 10
REPLICATES = range(1, 5)  # those on which an episode scores a design


def cpu_ms(play):
    """For one step, with its share of the reset, once the world is compiled."""
    play(0)
    started = time.process_time()
    for seed in SEEDS:
        play(seed)
    return 1000 * (time.process_time() - started) / len(SEEDS) / STEPS


def compare(name, particles):
    overrides = f"envs={name}_direct envs.env_params.num_particles={particles}"
    env = gymnasium.make("boxlab.adapters.gymnasium:boxlab/Design-v0", overrides=overrides)
    shares = np.random.default_rng(0).random((STEPS, 1))

    def through_gymnasium(seed):
        env.reset(seed=seed)
        for share in shares:
            env.step(2 * share - 1)

    def directly(seed):
        world = boxlab.make(name, seed=seed, num_particles=particles)
        for design in map(world.space.from_unit, shares):
            world.belief.gain([design], None, REPLICATES)
            world.run_experiment(design)

    with env:
        return cpu_ms(through_gymnasium), cpu_ms(directly)


def main():
    print("| particles | Gymnasium | the engine alone |\n|---|---|---|")
    for particles in (8192, 1024):
        adapted, direct = compare(WORLD, particles)
        print(f"| {particles:,} | {adapted:.0f} ms | {direct:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
