"""The routes that repair nodes, roll maintenance through a pool, and report on both."""

from nodeward_controller.web.routing import Routes

routes = Routes()
