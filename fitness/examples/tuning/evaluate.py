"""Trains a forest on scikit-learn's handwritten digits, and prints what it is worth."""

import json
import os
import pickle

from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split

FORESTS = {"random_forest": RandomForestClassifier, "extra_trees": ExtraTreesClassifier}


def evaluate(params, seed):
    images, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(
        images, digits, train_size=0.4, stratify=digits, random_state=0
    )
    settings = dict(params)
    forest = FORESTS[settings.pop("forest")](random_state=seed, **settings)
    forest.fit(train, train_digits)
    nodes_visited = forest.decision_path(test)[0].nnz / len(test)
    return {
        "error": 1 - forest.score(test, test_digits),
        "size_kb": len(pickle.dumps(forest)) / 1000,
        # A count, since a timing would depend on what else the machine is doing.
        "comparisons": nodes_visited - forest.n_estimators,
    }


if __name__ == "__main__":
    params = json.loads(os.environ["FITNESS_PARAMS"])
    print(json.dumps(evaluate(params, int(os.environ["FITNESS_SEED"]))))
