"""The atlas: a resumable job, its folder and its pages."""
