"""Training of the whole-body tracker."""
