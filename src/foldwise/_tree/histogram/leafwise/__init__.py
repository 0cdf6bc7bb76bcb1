"""Best-first growth with float64 gains: LightGBM and histogram gradient boosting."""
