agent_name: sklearn
regressor: sklearn.ensemble.RandomForestRegressor
params: {} # for its constructor
