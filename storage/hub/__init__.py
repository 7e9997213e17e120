"""Datasets on the Hugging Face hub. Only a job that names one imports the library."""
