"""Names and numbers of the model format that its reader and its writer share."""

# The release of XGBoost whose layout we write.
XGBOOST_VERSION = (3, 4, 1)

# One attribute holds, as JSON text, all that XGBoost's format has no place for.
EXTRAS_ATTRIBUTE = "lumenboost_extras"
# Raise this when a reader that ignored a new entry there would predict wrongly.
EXTRAS_VERSION = 1

# Where each objective keeps its parameters. The others have none.
PARAMETER_GROUP = {
    "reg:squarederror": "reg_loss_param",
    "reg:gamma": "reg_loss_param",
    "reg:logistic": "reg_loss_param",
    "binary:logistic": "reg_loss_param",
    "binary:logitraw": "reg_loss_param",
    "count:poisson": "poisson_regression_param",
    "reg:tweedie": "tweedie_regression_param",
    "reg:pseudohubererror": "pseudo_huber_param",
    "reg:quantileerror": "quantile_loss_param",
    "reg:expectileerror": "expectile_loss_param",
    "multi:softmax": "softmax_multiclass_param",
    "multi:softprob": "softmax_multiclass_param",
    "survival:aft": "aft_loss_param",
    "rank:map": "lambdarank_param",
    "rank:ndcg": "lambdarank_param",
    "rank:pairwise": "lambdarank_param",
}
OBJECTIVE_STATE = ("ti+", "tj-")
