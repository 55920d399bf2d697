"""Change detectors, and the incidents and alerts that they produce."""
