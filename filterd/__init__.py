"""An inline spam filter for Chinese and mixed mail and SMS."""
