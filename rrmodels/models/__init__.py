"""Model classes, which validate their arguments and delegate the estimation."""
