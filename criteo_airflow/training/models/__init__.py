"""One module for each model in `criteo_airflow.models`."""
