"""The catalogue of questionnaire designs."""

from rrmodels.designs.binary import (
    crosswise,
    extended_crosswise,
    forced_response,
    mangat,
    mangat_singh,
    misclassified,
    triangular,
    unrelated_question,
    warner,
)
from rrmodels.designs.categorical import (
    christofides,
    combination,
    direct,
    forced_category,
    kuk,
    local_privacy,
    multilevel,
    product,
)
from rrmodels.designs.design import Design
from rrmodels.designs.scrambled import (
    ScrambledDesign,
    additive,
    bar_lev,
    chaudhuri_christofides,
    diana_perri,
    diana_perri_blend,
    eriksson,
    multiplicative,
    saha,
    unscrambled,
)
from rrmodels.designs.scrambler import Scrambler

__all__ = [
    "Design",
    "ScrambledDesign",
    "Scrambler",
    "additive",
    "bar_lev",
    "chaudhuri_christofides",
    "christofides",
    "combination",
    "crosswise",
    "diana_perri",
    "diana_perri_blend",
    "direct",
    "eriksson",
    "extended_crosswise",
    "forced_category",
    "forced_response",
    "kuk",
    "local_privacy",
    "mangat",
    "mangat_singh",
    "misclassified",
    "multilevel",
    "multiplicative",
    "product",
    "saha",
    "triangular",
    "unrelated_question",
    "unscrambled",
    "warner",
]
