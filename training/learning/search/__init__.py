"""Search: spends calls to the environment, which are cheap, on finding out what the model should have done.

GRPO learns only of the actions that the model tries, and its gradient toward an action fades with that action's
probability. So a model that settles early on a safe constant stays there, and among 77 labels it seldom tries the right
one. Where the actions can be listed, no model is needed to try them all.

    values.py     what every action that was tried has earned, kept across steps, and the values that follow
    scouts.py     plays episodes without the model, to try what has not been tried
    best_play.py  plays as well as the table can, to reach good states that the model does not reach yet
    targets.py    turns the values at those states, and at the model's own, into a term of the loss
    regret.py     measures the model's actions against the values, and tells when it has nothing left to learn
"""
