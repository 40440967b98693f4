apiVersion: v1
kind: Service
metadata:
  name: filebell
spec:
  selector:
    app.kubernetes.io/name: filebell
  ports:
    - name: http
      port: 8780
      targetPort: http
