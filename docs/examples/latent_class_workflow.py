"""The latent class paper's workflow on a simulated survey, from screening to the cross-table."""

import rrmodels as rr


def main(n_replicates=200):
    design = rr.designs.warner(p=0.6082)
    data = rr.datasets.simulate_latent_class(n_noise=8, rng=1)
    candidates = [name for name in data if name.startswith("k")]

    screen = rr.screen_items(data, "y", candidates, design=design, alpha=0.1)
    print(screen.summary())  # Table 1
    print(screen.results[screen.selected[0]].item_probabilities())  # Table 2

    model = rr.LatentClassRR.from_formula("y ~ 1", data, items=screen.selected, design=design)
    result = model.fit()
    print(result.summary())  # Table 3, with the link test
    print(result.bootstrap(n_replicates, rng=1).summary())  # its bootstrap errors

    table = screen.crosstab(result)  # Table 4
    print(table)
    return table


if __name__ == "__main__":
    main()
