"""The picture that `fastaug preview` saves."""
