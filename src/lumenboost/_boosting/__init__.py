"""The one boosting loop.

learner        a model and its parameters, from round to round
trainer        one round on one data set, which AutoBoost's folds use too
margins        each data set's margins, carried between rounds
folds          cross-validation folds and hold-outs
checks         parameters that conflict, or go unused
saved_params   parameters in model files and configurations
dart, refresh, linear    the other kinds of round
"""
