"""Binary and softmax logistic regression."""
