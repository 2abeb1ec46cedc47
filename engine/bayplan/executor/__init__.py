"""Carries plans out, resumes them and rolls them back."""
