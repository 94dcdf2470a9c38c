class ThreadpoolController:
    def select(self, user_api):
        return self

    def limit(self, limits):
        """The check's functions on the host call no OpenMP library."""
