"""A fast engine for sequence models: it translates, scores, embeds, classifies, generates and trains.

>>> tolka.Translator("google-t5/t5-small", to="de").translate(["The house is small."])
['Das Haus ist klein.']
"""

from tolka import options as options
from tolka._graph import Graph
from tolka._native import __version__ as __version__
from tolka._records import (
    Alignment,
    Classification,
    Detection,
    Embedding,
    Event,
    Fault,
    Outcome,
    Score,
    TolkaWarning,
    Translation,
)
from tolka._training import train
from tolka._usages import Classifier, Embedder, Generator, Scorer, Translator

__all__ = [
    "Alignment",
    "Classification",
    "Classifier",
    "Detection",
    "Embedder",
    "Embedding",
    "Event",
    "Fault",
    "Generator",
    "Graph",
    "Outcome",
    "Score",
    "Scorer",
    "TolkaWarning",
    "Translation",
    "Translator",
    "train",
]
