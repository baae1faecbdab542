"""What a model says of subjects: from their whole posteriors, or from given effects."""
